from fastuq._cli.forecast_inputs import COMPONENT as COMPONENT

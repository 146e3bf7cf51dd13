from fastuq._cli.commands.plot import draw as draw

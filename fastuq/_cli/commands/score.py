"""`fastuq score`: proper scores against observations."""

from fastuq._cli import forecast_inputs, rule_jobs, running
from fastuq._cli.input_files import InputFiles
from fastuq._cli.options import RuleOptions, Summary
from fastuq._scores.verbs.request import Request, checked


def run(args: RuleOptions) -> Summary:
    args.check_goes_with(mean_weights="mean_over")
    with running.claimed_output(args) as output:
        rule_jobs.rule_names(args)
        files, jobs = InputFiles(args), []
        found = forecast_inputs.find_forecasts(args, files.together())
        for forecast, obs in zip(found, forecast_inputs.observations_of(found, files), strict=True):
            model = checked(forecast.first, forecast.where)
            vector = rule_jobs.vector_dims(forecast, args)
            titles = forecast.where, forecast_inputs.observed_title(obs)
            sampled = model._VIEW.SAMPLED
            request = Request((model,), vector, obs, engine_reads_obs=sampled, titles=titles)
            jobs.append(rule_jobs.measure_job(forecast, request, args, files, found))
        summary = running.run_jobs(jobs, found[0].source, "Forecast scores", output, args)
    return summary | files.print_pairs()

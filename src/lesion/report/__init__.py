"""The report: one offline HTML page, drawn from a run folder and nothing else."""

"""What a verdict, a map and a composition all do: check, rank, measure cells and judge."""

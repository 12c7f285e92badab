"""Learn which units matter: gates, objectives and the one search loop."""

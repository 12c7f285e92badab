"""Published studies, as recipes on the library's pieces."""

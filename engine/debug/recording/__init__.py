"""Running a pipeline and keeping every rewrite."""

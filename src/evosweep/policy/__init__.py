"""The champion of a run, outside training: loading, acting, evaluating and exporting."""

"""From a model and a study to flat arrays and compiled code, and running them."""

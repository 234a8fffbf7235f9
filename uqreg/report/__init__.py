"""Tables and pages about benchmarks and fitted models. Nothing here fits."""

"""Fitted predictors, the pool that holds them, and the finished ensemble.

- `pool` holds each predictor as a `packed` payload, and `ensemble` mixes them by their weights.
- `formats/` has a table with a row for each kind of stored model.
- `predictors/` has the objects that stored models become, and `outputs` scores rows with them.
- `joint/` fits the models that all sites fit together, and `joint_pool` puts them in a pool.
- `large/` finds the parts of models that are too large to copy, and holds one backbone at a time.
- `vetting` checks a pool against the data, and `guards` checks a model that is to leave a site.
- `pool_folder` and `model_file` are the forms on disk, and `export/` writes ONNX.
"""

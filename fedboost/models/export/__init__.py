"""A model as one ONNX file that takes raw columns.

`sample` reads a file of rows to learn the columns' `layout`. Each predictor's format turns it
into a `summand`, by one of the `of_` modules. `mixture` joins those in one `graph`, with all
their `trees` in one node. `checked` runs the result beside the product, on `probes`.
"""

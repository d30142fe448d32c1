"""Planning an arena: one block of memory in which every activation has a fixed offset.

`blocks` joins the tensors that can share bytes, and `placement` gives them offsets. Neither knows of operators.
`aliases` says which operators let tensors share, and `plan` applies all three to a module.
"""

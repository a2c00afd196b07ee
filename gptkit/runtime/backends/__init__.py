"""What runs the model. `protocol.py` is all that the rest of gptkit knows of them."""

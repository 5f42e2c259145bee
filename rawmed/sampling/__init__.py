"""Drawing stays from a trained model: the KV cache, the batch of rows, and the decode loop."""

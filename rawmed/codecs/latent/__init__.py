"""The RawMed paper's codec: event text, compressed by a residual-quantised autoencoder."""

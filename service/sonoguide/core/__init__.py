"""The data plane: everything between a transport and the engine or store."""

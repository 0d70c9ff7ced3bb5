"""Labels and ids: pairing them with images, and the layout of a submission."""

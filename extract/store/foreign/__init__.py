"""Other tools' feature files: importing them into a store, and exporting a store to them."""

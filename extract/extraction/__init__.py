"""The job that joins images, views and the store."""

"""The driver, which starts a run's actors and passes small messages between them."""

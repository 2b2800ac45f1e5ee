"""FiftyOne and its MongoDB database."""

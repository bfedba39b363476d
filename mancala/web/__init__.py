"""The page that plays a model in a browser, its server and its static export."""

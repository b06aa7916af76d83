"""Back ends turn graphs and plans into something that runs."""

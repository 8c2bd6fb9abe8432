"""What the readers share: finding a set, naming its splits and checking its boxes."""

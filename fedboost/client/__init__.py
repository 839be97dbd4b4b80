"""The ClientApp, and the files in which a real site keeps what it is sent."""

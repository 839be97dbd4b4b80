"""What the server asks and how a client answers: queries, their messages, masks and noise."""

"""The tables that users write: clip lists, and the columns and times in them."""

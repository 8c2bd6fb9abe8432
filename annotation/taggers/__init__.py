"""The networks that score tags from pixels."""

"""Pure values: money, spend, events and the verdict. Nothing here touches a file."""

"""Plain values: money, spend, scopes, events and the verdict. Nothing here touches a file."""

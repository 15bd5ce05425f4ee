"""Policy files, variables and flags, resolved into one `Policy`."""

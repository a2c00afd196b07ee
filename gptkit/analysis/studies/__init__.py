"""Each study joins the three steps, and returns a `Result`."""

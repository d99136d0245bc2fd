"""Four ways to find the fields in a line. Each takes linear time, whatever the line holds."""

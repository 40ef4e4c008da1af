"""What a result shows, as plain data: the charts that Matplotlib and ROOT draw, and the tables that are exported."""

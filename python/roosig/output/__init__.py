"""Result files and reports. Nothing here needs ROOT."""

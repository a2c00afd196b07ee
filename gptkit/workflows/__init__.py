"""What needs both stages: exporting on first use, calibrating and verifying."""

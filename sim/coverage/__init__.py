"""What a run reached: the bench's cover points, and Verilator's lines and toggles."""

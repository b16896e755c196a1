"""Jobs, and the runners that execute them on Ray or in this process."""

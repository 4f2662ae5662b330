"""What every listener needs, whichever protocol it speaks."""

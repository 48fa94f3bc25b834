"""From arguments and files on this machine to a job."""

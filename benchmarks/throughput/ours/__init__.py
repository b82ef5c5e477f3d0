"""Our candidates. Each `create_*_job` function runs in a worker and returns the job to time."""

"""The shapes of jobs, bundles and reports. The client reads them, so they need pydantic alone."""

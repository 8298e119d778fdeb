"""The study: from a table of event records to doses, samples and their statuses."""

"""Events, records, attachments and views: the plain typed values that every layer shares."""

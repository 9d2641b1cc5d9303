// A user's plug-in, of which only the presence matters.

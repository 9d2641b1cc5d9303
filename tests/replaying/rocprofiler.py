from replaying import amd


def prepare(recording):
    return amd.prepare(recording, "rocprofiler")

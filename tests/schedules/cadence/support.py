from onbeat.schedules.cadence import read_cadence


def parse_cadence(*, now, start=None, keep_offset=None, **fields):
    return read_cadence({"from": start, **fields}, now, keep_offset)

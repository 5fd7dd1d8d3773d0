def collect_exhibits(*a):
    pass

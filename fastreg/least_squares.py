def lstsq():
    pass

from fastreg.sources.arrays import Arrays


class DeviceArrays(Arrays):
    pass

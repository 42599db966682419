# Every node has an SSD at /local. All else keeps its default.
ssd_dir: /local

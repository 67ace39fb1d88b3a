"""What runs on a host: Python 3.6 or later, standard library only. It reads and acts; the console decides."""

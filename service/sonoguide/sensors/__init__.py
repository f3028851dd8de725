"""The mathematics of the probe's IMU and the eye tracker."""

/* What the samples put in each channel, and the 8-bit range that holds it with least error. */
#pragma once

#include "quantize/network.h"

/* Histograms are even in the logarithm, so that one pass serves for any scale. */
#define CV_OCTAVES 40
#define CV_BINS_IN_OCTAVE 8
#define CV_BINS (CV_OCTAVES * CV_BINS_IN_OCTAVE)

struct cv_channel {
    double count, sum, squares;
    double samples, peaks,
        squared_peaks;         /* sums over the samples, of each one's largest magnitude */
    float largest[2];          /* magnitudes: of positive values, and of negative ones */
    uint32_t bins[2][CV_BINS]; /* likewise; the first holds zeros, and all that is as small */
};

/* Adds a sample of a site. Returns false if an element is NaN or infinite. */
bool cv_observe(cv_signal *site, const convolt_tensor *tensor);

double cv_channel_variance(const cv_channel *channel);
double cv_peak_deviation(const cv_channel *channel);
double cv_channel_positive_share(const cv_channel *channel);

/* For the site's present factors, sets the scale and zero point of its ring. Returns the squared
 * error that they leave, weighed by importance. */
double cv_choose_range(cv_signal *site);
/* What rounding adds to a channel on average, after its factor. */
double cv_mean_rounding_error(const cv_signal *site, int64_t channel);

//! Computes the parts of a date, such as its month, in integer arithmetic, since ONNX has no dates. The method is
//! `civil_from_days` in Hinnant, "chrono-Compatible Low-Level Date Algorithms".

use super::graph::Tensor;
use crate::config::CalendarPart;

const MICROS_PER_MINUTE: i64 = 60_000_000;
const MICROS_PER_DAY: i64 = 24 * 60 * MICROS_PER_MINUTE;
/// The Gregorian calendar repeats after an era of 400 years.
const DAYS_IN_ERA: i64 = 146_097;
/// The number of days from 1 March of the year 0 to 1 January 1970.
const ERA_START_TO_1970_DAYS: i64 = 719_468;
/// The number of days from 1 January of the year 1 to 1 January 1970.
const YEAR_ONE_TO_1970_DAYS: i64 = 719_162;

/// Extracts `part`, such as the month, from each timestamp in `micros` (microseconds since 1970).
pub fn extract_date_part(part: CalendarPart, micros: Tensor) -> Tensor {
    let (days, minute_of_day) = (|| micros.floor_div(MICROS_PER_DAY), || micros % MICROS_PER_DAY / MICROS_PER_MINUTE);
    match part {
        CalendarPart::Year => MarchBasedDate::from_days(days()).year(),
        CalendarPart::Quarter => (MarchBasedDate::from_days(days()).month() + 2) / 3,
        CalendarPart::Month => MarchBasedDate::from_days(days()).month(),
        CalendarPart::Week => iso_week(days()),
        CalendarPart::Day => MarchBasedDate::from_days(days()).day(),
        CalendarPart::DayOfYear => day_of_year(days()),
        CalendarPart::Weekday => weekday(days()),
        CalendarPart::Hour => minute_of_day() / 60,
        CalendarPart::Minute => minute_of_day() % 60,
    }
}

/// From 1 for Monday to 7 for Sunday. `days` counts from 1 January 1970, which was a Thursday.
fn weekday(days: Tensor) -> Tensor {
    (days + 3) % 7 + 1
}

fn day_of_year(days: Tensor) -> Tensor {
    let earlier_years = MarchBasedDate::from_days(days).year() - 1;
    let days_before_year =
        earlier_years * 365 + earlier_years.floor_div(4) - earlier_years.floor_div(100) + earlier_years.floor_div(400);
    days + YEAR_ONE_TO_1970_DAYS - days_before_year + 1
}

/// A week belongs to the year of its Thursday.
fn iso_week(days: Tensor) -> Tensor {
    let thursday = days - weekday(days) + 4;
    (day_of_year(thursday) + 6) / 7
}

/// A date in a calendar whose years begin on 1 March, so that a leap day is the last day of its year.
struct MarchBasedDate<'g> {
    /// The days since 1 January 1970.
    days: Tensor<'g>,
    year_of_era: Tensor<'g>,
    days_since_march_1: Tensor<'g>,
    months_since_march: Tensor<'g>,
}

impl<'g> MarchBasedDate<'g> {
    fn from_days(days: Tensor<'g>) -> Self {
        let day_of_era = (days + ERA_START_TO_1970_DAYS) % DAYS_IN_ERA;
        // Corrects for the leap days of every 4, 100 and 400 years, so that each year has 365 days. The divisors are
        // about the numbers of days in those periods.
        let year_of_era = (day_of_era - day_of_era / 1_460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
        let days_since_march_1 = day_of_era - (year_of_era * 365 + year_of_era / 4 - year_of_era / 100);
        // From March on, every five months have 153 days.
        Self { days, year_of_era, days_since_march_1, months_since_march: (days_since_march_1 * 5 + 2) / 153 }
    }

    fn year(&self) -> Tensor<'g> {
        // Months 10 and 11 are January and February, which belong to the next calendar year.
        (self.days + ERA_START_TO_1970_DAYS).floor_div(DAYS_IN_ERA) * 400
            + self.year_of_era
            + self.months_since_march / 10
    }

    fn month(&self) -> Tensor<'g> {
        (self.months_since_march + 2) % 12 + 1
    }

    fn day(&self) -> Tensor<'g> {
        self.days_since_march_1 - (self.months_since_march * 153 + 2) / 5 + 1
    }
}
